import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;

/**
 * Runs HDFS on loopback, with a standby name node and an active one, until its standard input ends.
 *
 * <p>The arguments are a scratch folder, and a folder that becomes /data, where only alice may read
 * the file "private". It prints the HTTP ports of the standby and of the active name node, the
 * latter's RPC port, and the time of /data/words.
 */
public class HdfsHost {
  public static void main(String[] arguments) throws Exception {
    Configuration conf = new Configuration();
    conf.set("hadoop.tmp.dir", arguments[0]);
    conf.set("hadoop.security.group.mapping", "org.apache.hadoop.security.NullGroupsMapping");
    conf.setInt("dfs.blocksize", 1 << 20);
    MiniDFSCluster cluster =
        new MiniDFSCluster.Builder(conf, new File(arguments[0]))
            .nnTopology(MiniDFSNNTopology.simpleHATopology())
            .build();
    cluster.transitionToActive(1);
    FileSystem files = cluster.getFileSystem(1);
    files.copyFromLocalFile(new Path(arguments[1]), new Path("/data"));
    files.setOwner(new Path("/data/private"), "alice", "alice");
    files.setPermission(new Path("/data/private"), new FsPermission("600"));
    System.out.printf(
        "%d %d %d %d%n",
        cluster.getNameNode(0).getHttpAddress().getPort(),
        cluster.getNameNode(1).getHttpAddress().getPort(),
        cluster.getNameNodePort(1),
        files.getFileStatus(new Path("/data/words")).getModificationTime());
    System.in.readAllBytes();
    System.exit(0);
  }
}
