"""What is changed so that the API accepts a request. The log is never changed."""
