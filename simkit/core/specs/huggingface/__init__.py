"""Models from their `config.json`, on disk or on the Hugging Face Hub."""
