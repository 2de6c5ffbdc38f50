"""A prediction server that speaks the Open Inference Protocol over HTTP, and a client for it."""
