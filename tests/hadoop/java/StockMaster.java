import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * An AM on Hadoop's AMRMClient and NMClient, which runs a few shell commands.
 *
 * <p>Arguments: a folder for results, and hosts. Each host gets a task by a strict request. In the folder,
 * each task writes a file of its own name, and the AM writes "exits": a task, its host and its status on
 * each line.
 */
public class StockMaster {
  record Task(String name, ContainerRequest request, String command) {}

  public static void main(String[] args) throws Exception {
    Path results = Path.of(args[0]);
    Files.copy(Path.of("input"), results.resolve("am"));
    File input = results.resolve("am").toFile();

    List<Task> tasks = new ArrayList<>();
    String work = "echo $GREETING $NM_HOST $(cat input) > '" + results + "'/";
    for (int i = 1; i < args.length; i++) {
      tasks.add(new Task("strict" + i, request(tasks.size(), args[i]), work + "strict" + i));
    }
    tasks.add(new Task("anywhere", request(tasks.size(), null), work + "anywhere"));
    tasks.add(new Task("failing", request(tasks.size(), null), "exit 3"));
    tasks.add(new Task("stopped", request(tasks.size(), null), work + "stopped; sleep 600"));

    var conf = new YarnConfiguration();
    try (AMRMClient<ContainerRequest> rm = AMRMClient.createAMRMClient();
        NMClient nm = NMClient.createNMClient()) {
      rm.init(conf);
      rm.start();
      nm.init(conf);
      nm.start();
      rm.registerApplicationMaster("", -1, "");
      tasks.forEach(task -> rm.addContainerRequest(task.request));

      Map<ContainerId, Container> running = new HashMap<>();
      Container toStop = null;
      List<String> exits = new ArrayList<>();
      while (exits.size() < tasks.size()) {
        AllocateResponse news = rm.allocate(exits.size() / (float) tasks.size());
        for (Container container : news.getAllocatedContainers()) {
          Task task = tasks.get(container.getPriority().getPriority());
          rm.removeContainerRequest(task.request);
          running.put(container.getId(), container);
          nm.startContainer(container, StockClient.launch(input, task.command));
          toStop = task.name.equals("stopped") ? container : toStop;
        }
        if (toStop != null && results.resolve("stopped").toFile().length() > 0) {
          ContainerStatus status = nm.getContainerStatus(toStop.getId(), toStop.getNodeId());
          Files.writeString(results.resolve("state"), status.getState().name());
          nm.stopContainer(toStop.getId(), toStop.getNodeId());
          toStop = null;
        }
        for (ContainerStatus status : news.getCompletedContainersStatuses()) {
          Container container = running.remove(status.getContainerId());
          String name = tasks.get(container.getPriority().getPriority()).name;
          exits.add(name + " " + container.getNodeId().getHost() + " " + status.getExitStatus());
        }
        Thread.sleep(100);
      }
      Files.write(results.resolve("exits"), exits);
      rm.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, tasks.size() + " tasks ended", "");
    }
  }

  /** The priority tells the grants apart. */
  static ContainerRequest request(int priority, String strictHost) {
    String[] hosts = strictHost == null ? null : new String[] {strictHost};
    return new ContainerRequest(
        Resource.newInstance(1024, 1), hosts, null, Priority.newInstance(priority), strictHost == null);
  }
}
