"""What puts the functions into a user's model or process, and measures the gain."""
