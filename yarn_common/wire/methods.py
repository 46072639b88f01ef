"""Every method that Treadle serves or calls."""

from typing import Generic, TypeVar

import attrs
from google.protobuf.message import Message

from yarn_common.wire import admin_pb2 as admin
from yarn_common.wire import lookups_pb2 as lookups
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)

CLIENT = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
MASTER = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
CONTAINERS = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
TRACKER = "org.apache.hadoop.yarn.server.api.ResourceTrackerPB"
ADMIN = "org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocolPB"
TREADLE = "treadle.TreadleProtocol"

MAX_WAIT = 20.0  # Seconds for which a server may hold an "await" call.
MAX_NODE_WAIT = 300.0  # The same for a node's, whose heartbeats show that the connection still works.
MAX_CHECKPOINT = 640 * 1024  # In base 64, it fits in a ZooKeeper node.
MAX_CHUNK = 2**20  # Bytes of a shipped file in one call.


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
MOVE = Method(
    CLIENT, "moveApplicationAcrossQueues", pb.MoveApplicationAcrossQueuesRequest, pb.MoveApplicationAcrossQueuesResponse
)
UPDATE_PRIORITY = Method(
    CLIENT, "updateApplicationPriority", pb.UpdateApplicationPriorityRequest, pb.UpdateApplicationPriorityResponse
)
UPDATE_TIMEOUTS = Method(
    CLIENT, "updateApplicationTimeouts", pb.UpdateApplicationTimeoutsRequest, pb.UpdateApplicationTimeoutsResponse
)
FAIL_ATTEMPT = Method(
    CLIENT, "failApplicationAttempt", pb.FailApplicationAttemptRequest, pb.FailApplicationAttemptResponse
)
SIGNAL = Method(CLIENT, "signalToContainer", pb.SignalContainerRequest, pb.SignalContainerResponse)
QUEUE_INFO = Method(CLIENT, "getQueueInfo", lookups.GetQueueInfoRequest, lookups.GetQueueInfoResponse)
QUEUE_ACLS = Method(
    CLIENT, "getQueueUserAcls", lookups.GetQueueUserAclsInfoRequest, lookups.GetQueueUserAclsInfoResponse
)
ATTEMPTS = Method(
    CLIENT, "getApplicationAttempts", lookups.GetApplicationAttemptsRequest, lookups.GetApplicationAttemptsResponse
)
ATTEMPT_REPORT = Method(
    CLIENT,
    "getApplicationAttemptReport",
    lookups.GetApplicationAttemptReportRequest,
    lookups.GetApplicationAttemptReportResponse,
)
ATTEMPT_CONTAINERS = Method(CLIENT, "getContainers", lookups.GetContainersRequest, lookups.GetContainersResponse)
CONTAINER_REPORT = Method(
    CLIENT, "getContainerReport", lookups.GetContainerReportRequest, lookups.GetContainerReportResponse
)
PARTITIONS = Method(
    CLIENT, "getClusterNodeLabels", lookups.GetClusterNodeLabelsRequest, lookups.GetClusterNodeLabelsResponse
)
NODES_TO_PARTITIONS = Method(
    CLIENT, "getNodeToLabels", lookups.GetNodesToLabelsRequest, lookups.GetNodesToLabelsResponse
)
PARTITIONS_TO_NODES = Method(
    CLIENT, "getLabelsToNodes", lookups.GetLabelsToNodesRequest, lookups.GetLabelsToNodesResponse
)
ATTRIBUTES = Method(
    CLIENT,
    "getClusterNodeAttributes",
    lookups.GetClusterNodeAttributesRequest,
    lookups.GetClusterNodeAttributesResponse,
)
ATTRIBUTES_TO_NODES = Method(
    CLIENT, "getAttributesToNodes", lookups.GetAttributesToNodesRequest, lookups.GetAttributesToNodesResponse
)
NODES_TO_ATTRIBUTES = Method(
    CLIENT, "getNodesToAttributes", lookups.GetNodesToAttributesRequest, lookups.GetNodesToAttributesResponse
)
RESOURCE_TYPES = Method(
    CLIENT, "getResourceTypeInfo", lookups.GetAllResourceTypeInfoRequest, lookups.GetAllResourceTypeInfoResponse
)
RESOURCE_PROFILES = Method(
    CLIENT, "getResourceProfiles", lookups.GetAllResourceProfilesRequest, lookups.GetAllResourceProfilesResponse
)
AWAIT_APPLICATION = Method(TREADLE, "awaitApplication", ours.AwaitApplicationRequest, ours.Empty)
NODES = Method(TREADLE, "nodes", ours.Empty, ours.Document)  # list[NodeReport]
QUEUES = Method(TREADLE, "queues", ours.Empty, ours.Document)  # list[QueueReport]
CONTAINER_REPORTS = Method(TREADLE, "containers", ours.ApplicationRequest, ours.Document)  # list[ContainerReport]
OVERVIEW = Method(TREADLE, "overview", ours.Empty, ours.Document)  # Overview
WHY = Method(TREADLE, "why", ours.ApplicationRequest, ours.Document)  # Why
CHANGE_NODE = Method(TREADLE, "changeNode", ours.Document, ours.Document)  # NodeChange, NodeReport
LOG_SOURCES = Method(TREADLE, "logSources", ours.ApplicationRequest, ours.LogSources)
PUT_FILE = Method(TREADLE, "putFile", ours.PutFileRequest, ours.PutFileResponse)
PLAN = Method(TREADLE, "plan", ours.Document, ours.Document)  # PlanRequest, JobPlan
CHECK_CONFIG = Method(TREADLE, "checkConfig", ours.Document, ours.Document)  # ConfigCheck, ConfigEffect
PREEMPTIONS = Method(TREADLE, "preemptions", ours.Document, ours.Document)  # PreemptionQuery, Preemptions
REBALANCING = Method(TREADLE, "rebalancing", ours.Empty, ours.Document)  # Rebalancing
USAGE = Method(TREADLE, "usage", ours.Document, ours.Document)  # UsageQuery, UsageReport
RELOAD = Method(TREADLE, "reload", ours.Empty, ours.Document)  # Reloaded
ISSUE_TOKEN = Method(TREADLE, "issueToken", ours.Document, ours.Document)  # TokenRequest, NewToken
LIST_TOKENS = Method(TREADLE, "listTokens", ours.Empty, ours.Document)  # list[IssuedToken]
REVOKE_TOKENS = Method(TREADLE, "revokeTokens", ours.Document, ours.Document)  # Revocation, list[IssuedToken]

# Operator to RM, at the admin address
REFRESH_QUEUES = Method(ADMIN, "refreshQueues", admin.RefreshQueuesRequest, admin.RefreshQueuesResponse)
REFRESH_NODES = Method(ADMIN, "refreshNodes", admin.RefreshNodesRequest, admin.RefreshNodesResponse)
DECOMMISSIONING_NODES = Method(
    ADMIN,
    "checkForDecommissioningNodes",
    admin.CheckForDecommissioningNodesRequest,
    admin.CheckForDecommissioningNodesResponse,
)
USER_GROUPS = Method(ADMIN, "getGroupsForUser", admin.GetGroupsForUserRequest, admin.GetGroupsForUserResponse)
REFRESH_ADMIN_ACLS = Method(ADMIN, "refreshAdminAcls", admin.RefreshAdminAclsRequest, admin.RefreshAdminAclsResponse)
REFRESH_GROUPS = Method(
    ADMIN,
    "refreshUserToGroupsMappings",
    admin.RefreshUserToGroupsMappingsRequest,
    admin.RefreshUserToGroupsMappingsResponse,
)
REFRESH_MAX_PRIORITY = Method(
    ADMIN, "refreshClusterMaxPriority", admin.RefreshClusterMaxPriorityRequest, admin.RefreshClusterMaxPriorityResponse
)
UPDATE_NODE_RESOURCE = Method(
    ADMIN, "updateNodeResource", admin.UpdateNodeResourceRequest, admin.UpdateNodeResourceResponse
)
REPLACE_PARTITIONS = Method(
    ADMIN, "replaceLabelsOnNodes", admin.ReplaceLabelsOnNodeRequest, admin.ReplaceLabelsOnNodeResponse
)
ADD_PARTITIONS = Method(
    ADMIN, "addToClusterNodeLabels", admin.AddToClusterNodeLabelsRequest, admin.AddToClusterNodeLabelsResponse
)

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
SAVE_CHECKPOINT = Method(TREADLE, "saveCheckpoint", ours.Chunk, ours.Empty)  # Answered once it is durable.
LOAD_CHECKPOINT = Method(TREADLE, "loadCheckpoint", ours.Empty, ours.Chunk)  # The last that any attempt saved.
AWAIT_MASTER_NEWS = Method(TREADLE, "awaitMasterNews", ours.Empty, ours.Empty)

# NM to RM
REGISTER_NODE = Method(TRACKER, "registerNodeManager", pb.RegisterNodeManagerRequest, pb.RegisterNodeManagerResponse)
HEARTBEAT = Method(TRACKER, "nodeHeartbeat", pb.NodeHeartbeatRequest, pb.NodeHeartbeatResponse)
UNREGISTER_NODE = Method(
    TRACKER, "unRegisterNodeManager", pb.UnRegisterNodeManagerRequest, pb.UnRegisterNodeManagerResponse
)
NODE_PULSE = Method(TREADLE, "nodePulse", ours.NodePulseRequest, ours.NodePulseResponse)
AWAIT_NODE_NEWS = Method(TREADLE, "awaitNodeNews", ours.AwaitNodeNewsRequest, ours.Empty)
GET_FILE = Method(TREADLE, "getFile", ours.GetFileRequest, ours.Chunk)

# The leading RM to one that stands by. In place of `sha256` stands the file's name in the store.
PUT_COPY = Method(TREADLE, "putCopy", ours.PutFileRequest, ours.PutFileResponse)
GET_COPY = Method(TREADLE, "getCopy", ours.GetFileRequest, ours.Chunk)

# AM, RM or client to NM, with an NM token
START_CONTAINERS = Method(CONTAINERS, "startContainers", pb.StartContainersRequest, pb.StartContainersResponse)
STOP_CONTAINERS = Method(CONTAINERS, "stopContainers", pb.StopContainersRequest, pb.StopContainersResponse)
CONTAINER_STATUSES = Method(
    CONTAINERS, "getContainerStatuses", pb.GetContainerStatusesRequest, pb.GetContainerStatusesResponse
)
FREE_PORT = Method(TREADLE, "freePort", ours.Empty, ours.Port)
LIST_LOGS = Method(TREADLE, "listLogs", ours.ApplicationRequest, ours.LogListing)
READ_LOG = Method(TREADLE, "readLog", ours.ReadLogRequest, ours.Chunk)
