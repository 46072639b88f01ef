import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.util.Set;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.RMWebServices;

/** Prints the verb and the path of each route in the REST API of Hadoop's RM. */
public class Routes {
  public static void main(String[] args) throws Exception {
    for (Method method : RMWebServices.class.getMethods()) {
      String verb = null;
      Object path = "/";
      for (Annotation annotation : method.getAnnotations()) {
        String name = annotation.annotationType().getSimpleName(); // Their package is shaded.
        if (Set.of("GET", "POST", "PUT", "DELETE").contains(name)) {
          verb = name;
        } else if (name.equals("Path")) {
          path = annotation.annotationType().getMethod("value").invoke(annotation);
        }
      }
      if (verb != null) {
        System.out.println(verb + " " + path);
      }
    }
  }
}
