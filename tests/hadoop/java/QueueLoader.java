import java.io.File;
import java.io.FileInputStream;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.yarn.LocalConfigurationProvider;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.security.YarnAuthorizationProvider;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.nodelabels.RMNodeLabelsManager;
import org.apache.hadoop.yarn.server.resourcemanager.placement.PlacementManager;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceLimits;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CSQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;
import org.apache.hadoop.yarn.util.resource.Resources;

/**
 * Loads each folder of XML files into a Capacity Scheduler that has one node in each partition, and prints
 * lines of FOLDER QUEUE PARTITION GUARANTEE MAXIMUM, or one of FOLDER and an error. Arguments: a node's MiB,
 * its vcores, and the folders.
 *
 * <p>The files may name other people's hosts. So only the scheduler's own settings are passed on, and no
 * service is started: nothing listens or dials.
 */
public class QueueLoader {
  static final String PASSED_ON =
      "yarn\\.(scheduler\\.(capacity\\.|m..imum-allocation-|queue-placement-rules\\.)|resource-types).*";

  public static void main(String[] args) {
    DefaultMetricsSystem.setMiniClusterMode(true);
    for (String folder : Arrays.copyOfRange(args, 2, args.length)) {
      try {
        load(folder, Long.parseLong(args[0]), Integer.parseInt(args[1]));
      } catch (Exception error) {
        System.out.println(folder + "\t" + error.toString().replaceAll("\\s+", " "));
      }
    }
    System.exit(0);
  }

  static Configuration read(String folder) throws Exception {
    Configuration written = new Configuration(false), conf = new YarnConfiguration();
    for (String name : List.of("yarn-site.xml", "capacity-scheduler.xml")) {
      File file = new File(folder, name);
      if (file.exists()) {
        written.addResource(new FileInputStream(file), name, true); // Restricted: no includes, no DTD.
      }
    }
    written.getValByRegex("^" + PASSED_ON).forEach(conf::set);
    conf.setBoolean(YarnConfiguration.NODE_LABELS_ENABLED, true);
    conf.setBoolean("yarn.scheduler.capacity.schedule-asynchronously.enable", false);
    return conf;
  }

  static void load(String folder, long memory, int vcores) throws Exception {
    Configuration conf = read(folder);
    QueueMetrics.clearQueueMetrics();
    YarnAuthorizationProvider.destroy();
    ResourceUtils.resetResourceTypes(conf);

    var labels = new RMNodeLabelsManager();
    labels.init(conf);
    var context = new RMContextImpl();
    context.setYarnConfiguration(conf);
    context.setConfigurationProvider(new LocalConfigurationProvider());
    context.setNodeLabelManager(labels);
    context.setQueuePlacementManager(new PlacementManager());
    var scheduler = new CapacityScheduler();
    scheduler.setConf(conf);
    scheduler.setRMContext(context);
    context.setScheduler(scheduler);
    scheduler.init(conf);

    Set<String> partitions = new TreeSet<>();
    scheduler.getConfiguration().getConfiguredNodeLabelsByQueue().values().forEach(partitions::addAll);
    partitions.add("");
    Resource size = Resource.newInstance(memory, vcores);
    for (String partition : partitions) {
      NodeId node = NodeId.newInstance("node-" + partition, 1);
      if (!partition.isEmpty()) {
        labels.addToCluserNodeLabelsWithDefaultExclusivity(Set.of(partition));
        labels.addLabelsToNode(Map.of(node, Set.of(partition)));
      }
      labels.activateNode(node, size);
    }
    Resource total = Resources.multiply(size, partitions.size());
    scheduler.getRootQueue().updateClusterResource(total, new ResourceLimits(total));
    print(folder, scheduler.getRootQueue(), partitions);
  }

  static void print(String folder, CSQueue queue, Set<String> partitions) {
    for (String partition : partitions) {
      Set<String> allowed = queue.getAccessibleNodeLabels();
      if (partition.isEmpty() || allowed.contains(partition) || allowed.contains("*")) {
        var quotas = queue.getQueueResourceQuotas();
        System.out.printf(
            "%s\t%s\t%s\t%d\t%d%n",
            folder,
            queue.getQueuePath(),
            partition,
            quotas.getEffectiveMinResource(partition).getMemorySize(),
            quotas.getEffectiveMaxResource(partition).getMemorySize());
      }
    }
    if (queue.getChildQueues() != null) {
      queue.getChildQueues().forEach(child -> print(folder, child, partitions));
    }
  }
}
