"""The criteria: for each way of counting rewards, the best policy and the proof that it is."""
