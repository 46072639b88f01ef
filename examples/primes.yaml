# A task array that ships its own program:  treadle run examples/primes.yaml
version: 1
name: primes
tasks:
  slice:
    count: 4
    resources: {memory: 128MiB}
    files: [primes.py]              # Relative to this file.
    env: {BELOW: 100000}
    retries: 1
    command: exec "$TREADLE_PYTHON" "$TREADLE_WORK_DIR/primes.py"
