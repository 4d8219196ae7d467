"""`python -m torchrec_video`."""

from torchrec_video.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
