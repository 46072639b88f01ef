import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.ServiceDescriptor;

/** For each protocol interface that is named, prints its name on the wire, its version and its service. */
public class Protocols {
  public static void main(String[] names) throws Exception {
    for (String name : names) {
      Class<?> protocol = Class.forName(name);
      Class<?> generated = protocol.getInterfaces()[0].getEnclosingClass();
      var service = (ServiceDescriptor) generated.getMethod("getDescriptor").invoke(null);
      System.out.printf(
          "%s %d %s%n", RPC.getProtocolName(protocol), RPC.getProtocolVersion(protocol), service.getFullName());
    }
  }
}
