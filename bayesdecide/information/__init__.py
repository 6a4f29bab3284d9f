"""What more information would be worth: perfect, partial, or from a study."""
