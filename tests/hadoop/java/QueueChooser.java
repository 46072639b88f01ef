import java.nio.charset.StandardCharsets;
import java.security.PrivilegedExceptionAction;
import java.util.Map;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationRequest;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ApplicationTimeoutType;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.YarnApplicationState;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.util.Records;

/**
 * Submits applications to a Hadoop ResourceManager. A line of standard input is a folder on which to start a
 * fresh one, or the tab-separated USER QUEUE NAME PRIORITY LIFETIME of a submission. For each submission it
 * prints "refused", or the QUEUE PRIORITY LIFETIME that the application got.
 */
public class QueueChooser {
  public static void main(String[] args) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    ManagerHost.Manager manager = null;
    try {
      for (String line : new String(System.in.readAllBytes(), StandardCharsets.UTF_8).split("\n")) {
        String[] words = line.split("\t");
        if (words.length > 1) {
          System.out.println(submit(manager, words));
          continue;
        }
        if (manager != null) {
          manager.stop();
        }
        manager = ManagerHost.start(line);
      }
    } catch (Throwable error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static String submit(ManagerHost.Manager manager, String[] words) throws Exception {
    var service = manager.getClientRMService();
    ApplicationId id = service.getNewApplication(GetNewApplicationRequest.newInstance()).getApplicationId();
    var submission = Records.newRecord(ApplicationSubmissionContext.class);
    submission.setApplicationId(id);
    submission.setQueue(words[1]);
    submission.setApplicationName(words[2]);
    submission.setUnmanagedAM(true);
    submission.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
    if (!words[3].equals("None")) {
      submission.setPriority(Priority.newInstance(Integer.parseInt(words[3])));
    }
    if (!words[4].equals("None")) {
      submission.setApplicationTimeouts(Map.of(ApplicationTimeoutType.LIFETIME, Long.parseLong(words[4])));
    }
    PrivilegedExceptionAction<Boolean> attempt =
        () -> {
          try {
            service.submitApplication(SubmitApplicationRequest.newInstance(submission));
            return true;
          } catch (YarnException refusal) {
            return false;
          }
        };
    if (!UserGroupInformation.createRemoteUser(words[0]).doAs(attempt)) {
      return "refused";
    }
    manager.events.drain();
    RMApp app = manager.getRMContext().getRMApps().get(id);
    if (app.createApplicationState() != YarnApplicationState.ACCEPTED) {
      return "refused";
    }
    Long end = app.getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME);
    long lifetime = end == null ? 0 : (end - app.getSubmitTime()) / 1000;
    return app.getQueue() + " " + app.getApplicationPriority().getPriority() + " " + lifetime;
  }
}
