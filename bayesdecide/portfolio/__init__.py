"""Many cases together: their total loss, and actions that are rationed."""
