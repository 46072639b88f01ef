import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/** Hadoop's ResourceManager with its web server. Prints one line once it serves, and runs until its input ends. */
public class WebManager {
  public static void main(String[] args) throws Exception {
    try {
      var manager = new ResourceManager();
      manager.init(new YarnConfiguration());
      manager.start();
      System.out.println("serving");
      System.in.read();
    } catch (Throwable error) {
      error.printStackTrace();
    }
    System.exit(0);
  }
}
