"""`torchrec-video bench`: what recording costs on this machine, on its GPU and on its CPU."""
