"""`torchrec-video run`: recording a job whose script is not changed."""
