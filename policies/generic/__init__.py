"""The four generic policies."""
