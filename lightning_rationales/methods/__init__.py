"""Ways to train: which players exist, and which of them learn from which loss, and when. One a file."""
