import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.NODE;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.PlacementTargets.allocationTag;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.PlacementTargets.nodeAttribute;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.and;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.targetIn;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.targetNodeAttribute;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.targetNotIn;

import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ExecutionTypeRequest;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.NodeAttributeOpCode;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceSizing;
import org.apache.hadoop.yarn.api.records.SchedulingRequest;
import org.apache.hadoop.yarn.api.resource.PlacementConstraint;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * An AM that places containers with SchedulingRequests, on a cluster of three nodes.
 *
 * <p>Argument: a file to write, with a line for each grant (its tag and host) and for each container that
 * the AM stops.
 */
public class ConstrainedMaster {
  final AMRMClient<ContainerRequest> rm = AMRMClient.createAMRMClient();
  final NMClient nm = NMClient.createNMClient();
  final List<Container> granted = new ArrayList<>();
  final List<String> story = new ArrayList<>();

  public static void main(String[] args) throws Exception {
    var master = new ConstrainedMaster();
    try (master.rm; master.nm) {
      master.run(Path.of(args[0]));
    }
  }

  void run(Path output) throws Exception {
    var conf = new YarnConfiguration();
    rm.init(conf);
    rm.start();
    nm.init(conf);
    nm.start();
    var inZoneB = targetNodeAttribute(NODE, NodeAttributeOpCode.EQ, nodeAttribute("zone", "b"));
    var besideDb = targetIn(NODE, allocationTag("db"));
    rm.registerApplicationMaster("", -1, "", Map.of(Set.of("cache"), and(besideDb, inZoneB).build()));

    ask(0, "db", 4, targetNotIn(NODE, allocationTag("db")).build());
    awaitGrants(3);
    // These come later in the application's order, so the fourth db would be served first if it could be.
    ask(1, "cache", 2, null);
    awaitGrants(5);

    Container stopped = granted.get(1);
    story.add("stopped " + stopped.getNodeId().getHost());
    nm.stopContainer(stopped.getId(), stopped.getNodeId());
    awaitGrants(6);

    Files.write(output, story);
    rm.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "", "");
  }

  void ask(int priority, String tag, int count, PlacementConstraint constraint) {
    rm.addSchedulingRequests(
        List.of(
            SchedulingRequest.newBuilder()
                .priority(Priority.newInstance(priority))
                .allocationRequestId(priority)
                .executionType(ExecutionTypeRequest.newInstance())
                .allocationTags(Set.of(tag))
                .resourceSizing(ResourceSizing.newInstance(count, Resource.newInstance(1024, 1)))
                .placementConstraintExpression(constraint)
                .build()));
  }

  void awaitGrants(int total) throws Exception {
    for (; granted.size() < total; Thread.sleep(100)) {
      for (Container container : rm.allocate(0).getAllocatedContainers()) {
        granted.add(container);
        story.add(String.join(",", container.getAllocationTags()) + " " + container.getNodeId().getHost());
        nm.startContainer(container, StockClient.launch(new File("input").getAbsoluteFile(), "sleep 600"));
      }
    }
  }
}
