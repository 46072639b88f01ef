"""Every method that Treadle serves or calls."""

from typing import Generic, TypeVar

import attrs
from google.protobuf.message import Message

from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)

CLIENT = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
MASTER = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
CONTAINERS = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
TRACKER = "org.apache.hadoop.yarn.server.api.ResourceTrackerPB"
TREADLE = "treadle.TreadleProtocol"

LONGEST_WAIT = 20.0  # Seconds for which a server may hold an "await" call.
LARGEST_CHUNK = 2**20  # Bytes of a shipped file in one call.


@attrs.frozen(eq=False)
class Method(Generic[Request, Response]):
    protocol: str
    name: str
    request: type[Request]
    response: type[Response]


# Client to RM
NEW_APPLICATION = Method(CLIENT, "getNewApplication", pb.GetNewApplicationRequest, pb.GetNewApplicationResponse)
SUBMIT = Method(CLIENT, "submitApplication", pb.SubmitApplicationRequest, pb.SubmitApplicationResponse)
APPLICATION_REPORT = Method(
    CLIENT, "getApplicationReport", pb.GetApplicationReportRequest, pb.GetApplicationReportResponse
)
APPLICATIONS = Method(CLIENT, "getApplications", pb.GetApplicationsRequest, pb.GetApplicationsResponse)
KILL = Method(CLIENT, "forceKillApplication", pb.KillApplicationRequest, pb.KillApplicationResponse)
CLUSTER_NODES = Method(CLIENT, "getClusterNodes", pb.GetClusterNodesRequest, pb.GetClusterNodesResponse)
CLUSTER_METRICS = Method(CLIENT, "getClusterMetrics", pb.GetClusterMetricsRequest, pb.GetClusterMetricsResponse)
AWAIT_APPLICATION = Method(TREADLE, "awaitApplication", ours.AwaitApplicationRequest, ours.Empty)
NODES = Method(TREADLE, "nodes", ours.Empty, ours.Document)  # list[NodeReport]
QUEUES = Method(TREADLE, "queues", ours.Empty, ours.Document)  # list[QueueReport]
CONTAINER_REPORTS = Method(TREADLE, "containers", ours.ApplicationRequest, ours.Document)  # list[ContainerReport]
WHY = Method(TREADLE, "why", ours.ApplicationRequest, ours.Document)  # Why
CHANGE_NODE = Method(TREADLE, "changeNode", ours.Document, ours.Document)  # NodeChange, NodeReport
LOG_SOURCES = Method(TREADLE, "logSources", ours.ApplicationRequest, ours.LogSources)
PUT_FILE = Method(TREADLE, "putFile", ours.PutFileRequest, ours.PutFileResponse)

# AM to RM, with the AM's token
REGISTER_MASTER = Method(
    MASTER,
    "registerApplicationMaster",
    pb.RegisterApplicationMasterRequest,
    pb.RegisterApplicationMasterResponse,
)
ALLOCATE = Method(MASTER, "allocate", pb.AllocateRequest, pb.AllocateResponse)
FINISH_MASTER = Method(
    MASTER, "finishApplicationMaster", pb.FinishApplicationMasterRequest, pb.FinishApplicationMasterResponse
)
AWAIT_MASTER_NEWS = Method(TREADLE, "awaitMasterNews", ours.Empty, ours.Empty)

# NM to RM
REGISTER_NODE = Method(TRACKER, "registerNodeManager", pb.RegisterNodeManagerRequest, pb.RegisterNodeManagerResponse)
HEARTBEAT = Method(TRACKER, "nodeHeartbeat", pb.NodeHeartbeatRequest, pb.NodeHeartbeatResponse)
UNREGISTER_NODE = Method(
    TRACKER, "unRegisterNodeManager", pb.UnRegisterNodeManagerRequest, pb.UnRegisterNodeManagerResponse
)
AWAIT_NODE_NEWS = Method(TREADLE, "awaitNodeNews", ours.AwaitNodeNewsRequest, ours.Empty)
GET_FILE = Method(TREADLE, "getFile", ours.GetFileRequest, ours.Chunk)

# AM, RM or client to NM, with an NM token
START_CONTAINERS = Method(CONTAINERS, "startContainers", pb.StartContainersRequest, pb.StartContainersResponse)
STOP_CONTAINERS = Method(CONTAINERS, "stopContainers", pb.StopContainersRequest, pb.StopContainersResponse)
CONTAINER_STATUSES = Method(
    CONTAINERS, "getContainerStatuses", pb.GetContainerStatusesRequest, pb.GetContainerStatusesResponse
)
FREE_PORT = Method(TREADLE, "freePort", ours.Empty, ours.Port)
LIST_LOGS = Method(TREADLE, "listLogs", ours.ApplicationRequest, ours.LogListing)
READ_LOG = Method(TREADLE, "readLog", ours.ReadLogRequest, ours.Chunk)
