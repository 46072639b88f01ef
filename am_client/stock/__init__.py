"""The stock AM, which runs jobs: attached to `Client.run_job`, or in a container as `python -m`."""
