"""Files that are shipped with jobs: their store on disk, the calls that put and get them, and a standby's copies."""
