"""`shardplan exec`: runs one job's part of a list of names, with any runner."""
