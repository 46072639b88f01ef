import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HexFormat;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.security.token.TokenIdentifier;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.security.AMRMTokenIdentifier;
import org.apache.hadoop.yarn.security.ContainerTokenIdentifier;
import org.apache.hadoop.yarn.security.NMTokenIdentifier;
import org.apache.hadoop.yarn.server.api.records.MasterKey;
import org.apache.hadoop.yarn.server.api.records.impl.pb.MasterKeyPBImpl;
import org.apache.hadoop.yarn.server.nodemanager.security.NMContainerTokenSecretManager;
import org.apache.hadoop.yarn.server.nodemanager.security.NMTokenSecretManagerInNM;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.RMStateStore.RMState;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.records.AMRMTokenSecretManagerState;
import org.apache.hadoop.yarn.server.resourcemanager.security.AMRMTokenSecretManager;

/**
 * Hadoop's secret managers as the judges of a credentials file.
 *
 * <p>Arguments: a master key's id, its bytes in hex, the node's host:port, and WRITABLE or PROTOBUF.
 * Reads the file from standard input, and writes it back in that form. For each token it adds a secret of
 * the same alias, which holds the verdict.
 */
public class Tokens {
  public static void main(String[] args) throws Exception {
    MasterKey key = new MasterKeyPBImpl();
    key.setKeyId(Integer.parseInt(args[0]));
    key.setBytes(ByteBuffer.wrap(HexFormat.of().parseHex(args[1])));
    NodeId node = NodeId.fromString(args[2]);

    Credentials credentials = new Credentials();
    credentials.readTokenStorageStream(new DataInputStream(System.in));
    for (var entry : credentials.getTokenMap().entrySet()) {
      credentials.addSecretKey(entry.getKey(), judge(entry.getValue(), key, node).getBytes(UTF_8));
    }
    var out = new DataOutputStream(System.out);
    credentials.writeTokenStorageToStream(out, Credentials.SerializedFormat.valueOf(args[3]));
    out.flush();
  }

  static String judge(Token<?> token, MasterKey key, NodeId node) throws Exception {
    var conf = new YarnConfiguration();
    TokenIdentifier identifier = token.decodeIdentifier();
    byte[] password;
    String claim;
    if (identifier instanceof ContainerTokenIdentifier id) {
      var secrets = new NMContainerTokenSecretManager(conf);
      secrets.setMasterKey(key);
      secrets.setNodeId(node);
      password = secrets.retrievePassword(id);
      claim =
          words(
              id.getContainerID(),
              id.getNmHostAddress(),
              id.getApplicationSubmitter(),
              id.getResource().getMemorySize(),
              id.getResource().getVirtualCores(),
              id.getPriority(),
              id.getAllocationRequestId(),
              id.getContainerType(),
              id.getExecutionType(),
              id.getExpiryTimeStamp(),
              id.getRMIdentifier());
    } else if (identifier instanceof NMTokenIdentifier id) {
      var secrets = new NMTokenSecretManagerInNM();
      secrets.setMasterKey(key);
      secrets.setNodeId(node);
      password = secrets.retrievePassword(id);
      claim = words(id.getApplicationAttemptId(), id.getNodeId(), id.getApplicationSubmitter());
    } else {
      var id = (AMRMTokenIdentifier) identifier;
      var secrets = new AMRMTokenSecretManager(conf, null);
      secrets.stop(); // Its timer's thread would keep the JVM alive.
      secrets.recover(
          new RMState() {
            @Override
            public AMRMTokenSecretManagerState getAMRMTokenSecretManagerState() {
              return AMRMTokenSecretManagerState.newInstance(key, null);
            }
          });
      secrets.createAndGetAMRMToken(id.getApplicationAttemptId()); // Makes the attempt known.
      password = secrets.retrievePassword(id);
      claim = words(id.getApplicationAttemptId());
    }
    return Arrays.equals(password, token.getPassword()) ? claim : "wrong password";
  }

  static String words(Object... parts) {
    return String.join(" ", Arrays.stream(parts).map(String::valueOf).toList());
  }
}
