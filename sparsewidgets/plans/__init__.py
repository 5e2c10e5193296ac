"""A recipe worked out for one model: its steps, and the workspace that keeps what they gave."""
