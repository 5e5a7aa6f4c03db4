"""A discrete-event simulator of batching policies for LLM serving."""
