# Four workers that start together and find each other:  treadle run --nodes 2 examples/rendezvous.yaml
version: 1
tasks:
  worker:
    count: 4
    gang: true
    resources: {memory: 128MiB, vcores: 0}      # They mostly wait, so they need no cores of their own.
    files: [rendezvous.py]
    command: exec "$TREADLE_PYTHON" "$TREADLE_WORK_DIR/rendezvous.py"
