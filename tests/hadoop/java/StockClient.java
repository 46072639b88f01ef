import java.io.File;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.api.records.LocalResourceVisibility;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.URL;
import org.apache.hadoop.yarn.api.records.YarnApplicationState;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * Submits a managed AM through Hadoop's YarnClient, waits for it to end, and prints what the RM reports.
 *
 * <p>Arguments: a file that the AM finds in its folder as "input", and the AM's shell command.
 */
public class StockClient {
  static final EnumSet<YarnApplicationState> ENDED =
      EnumSet.of(YarnApplicationState.FINISHED, YarnApplicationState.FAILED, YarnApplicationState.KILLED);

  public static void main(String[] args) throws Exception {
    try (YarnClient yarn = YarnClient.createYarnClient()) {
      yarn.init(new YarnConfiguration());
      yarn.start();
      System.out.println("nodes: " + yarn.getYarnClusterMetrics().getNumNodeManagers());
      System.out.println("node reports: " + yarn.getNodeReports(NodeState.RUNNING).size());

      ApplicationSubmissionContext context = yarn.createApplication().getApplicationSubmissionContext();
      context.setApplicationName("stock");
      context.setResource(Resource.newInstance(1024, 1));
      context.setMaxAppAttempts(1);
      context.setAMContainerSpec(launch(new File(args[0]), args[1] + " 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr"));
      ApplicationId id = yarn.submitApplication(context);

      ApplicationReport report;
      while (!ENDED.contains((report = yarn.getApplicationReport(id)).getYarnApplicationState())) {
        Thread.sleep(100);
      }
      System.out.println("listed: " + yarn.getApplications(ENDED).stream().anyMatch(app -> app.getApplicationId().equals(id)));
      System.out.println("state: " + report.getYarnApplicationState());
      System.out.println("final status: " + report.getFinalApplicationStatus());
      System.out.println("diagnostics: " + report.getDiagnostics().replace('\n', ' '));
    }
  }

  static ContainerLaunchContext launch(File input, String command) {
    LocalResource resource =
        LocalResource.newInstance(
            URL.fromURI(input.toURI()),
            LocalResourceType.FILE,
            LocalResourceVisibility.APPLICATION,
            input.length(),
            input.lastModified());
    return ContainerLaunchContext.newInstance(
        Map.of("input", resource), Map.of("GREETING", "hello"), List.of(command), null, null, null);
  }
}
