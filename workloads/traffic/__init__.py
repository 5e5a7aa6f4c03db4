"""Generated traffic: arrival processes, lengths, system prompts and conversations."""
