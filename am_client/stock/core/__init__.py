"""The logic of a job, with no socket, thread or clock: events and the time go in, and instructions come out.

`job_state` is the way in. It divides a job into `pool`s and `gang`s, which share a `context`. `asks` says what they ask
for, `tries` what a bad end costs, `blacklist` where launches have failed, and `past` what earlier attempts did.
"""
