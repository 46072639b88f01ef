import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.FileDescriptorSet;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;

/** Writes the schemas that are compiled into Hadoop's jars to standard output, imports first. */
public class Descriptors {
  static final List<String> GENERATED_CLASSES =
      List.of(
          "ipc.protobuf.IpcConnectionContextProtos",
          "ipc.protobuf.ProtobufRpcEngine2Protos",
          "ipc.protobuf.RpcHeaderProtos",
          "security.proto.SecurityProtos",
          "yarn.proto.ApplicationClientProtocol",
          "yarn.proto.ApplicationMasterProtocol",
          "yarn.proto.ContainerManagementProtocol",
          "yarn.proto.ResourceManagerAdministrationProtocol",
          "yarn.proto.ResourceTracker",
          "yarn.proto.YarnSecurityTokenProtos");

  public static void main(String[] args) throws Exception {
    Map<String, FileDescriptor> files = new LinkedHashMap<>();
    for (String name : GENERATED_CLASSES) {
      Class<?> generated = Class.forName("org.apache.hadoop." + name);
      collect((FileDescriptor) generated.getMethod("getDescriptor").invoke(null), files);
    }
    FileDescriptorSet.Builder set = FileDescriptorSet.newBuilder();
    files.values().forEach(file -> set.addFile(file.toProto()));
    set.build().writeTo(System.out);
    System.out.flush();
  }

  static void collect(FileDescriptor file, Map<String, FileDescriptor> files) {
    file.getDependencies().forEach(imported -> collect(imported, files));
    files.putIfAbsent(file.getName(), file);
  }
}
