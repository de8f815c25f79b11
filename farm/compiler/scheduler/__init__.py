"""Which file is compiled when, by its expected cost and the machine's free cores and memory."""
