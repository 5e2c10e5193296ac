"""Reading and writing weights: files, shards, pickles, the Hub and exports."""
