"""What makes a kernel work from its log-density alone."""
