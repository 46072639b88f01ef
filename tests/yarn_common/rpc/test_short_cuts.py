"""What is read by hand must be what protobuf would make of it."""

from google.protobuf import descriptor
from hypothesis import given, settings
from hypothesis import strategies as st

from yarn_common.errors import RemoteError
from yarn_common.rpc.client_protocol import ClientProtocol
from yarn_common.rpc.server_protocol import AuthPolicy, Incoming, ServerProtocol
from yarn_common.wire import ipc_pb2, methods, outline_pb2, yarn_pb2
from yarn_common.wire.framing import frame

call_ids = st.integers(0, 2**31 - 1) | st.sampled_from([127, 128, 16383, 16384])
blobs = st.binary(max_size=20) | st.binary(min_size=120, max_size=200)


def past_the_handshake():
    side = ServerProtocol(AuthPolicy(None, True))
    assert not list(side.receive(ClientProtocol(methods.TRACKER, "me").open()))
    return side


@settings(derandomize=True, max_examples=400)
@given(call_ids | st.sampled_from([-3, -4, -33]), blobs, st.text(max_size=150), blobs, st.data())
def test_a_sole_call_is_read_as_any_other_or_left_alone(call_id, client_id, name, body, data):
    header = ipc_pb2.RpcRequestHeader(call_id=call_id, client_id=client_id)
    method = ipc_pb2.RequestHeader(method_name=name, declaring_class_protocol_name="p", client_protocol_version=1)
    sent = bytearray(frame(header.SerializeToString(), method.SerializeToString(), body))
    for place in data.draw(st.lists(st.integers(0, len(sent) - 1), max_size=2)):
        sent[place] = data.draw(st.integers(0, 255))

    def outcome(read):
        try:
            return read(bytes(sent))
        except RemoteError as error:
            return type(error)

    if short := outcome(past_the_handshake().sole_call):
        long = outcome(lambda data: list(past_the_handshake().receive(data)))
        assert long == ([short] if isinstance(short, Incoming) else short)


def test_the_usual_call_takes_the_short_cut():
    _, sent = ClientProtocol(methods.TRACKER, "me").call(methods.HEARTBEAT, methods.HEARTBEAT.request())
    assert past_the_handshake().sole_call(sent).method == (methods.TRACKER, "nodeHeartbeat")


def test_an_outline_has_the_fields_of_its_message():
    sized = {descriptor.FieldDescriptor.TYPE_MESSAGE, descriptor.FieldDescriptor.TYPE_STRING}
    for name, outline in outline_pb2.DESCRIPTOR.message_types_by_name.items():
        for field in outline.fields:
            whole = yarn_pb2.DESCRIPTOR.message_types_by_name[name].fields_by_name[field.name]
            assert field.number == whole.number
            assert field.type == whole.type or (field.type == field.TYPE_BYTES and whole.type in sized)
