"""Pictures of judged windows."""
