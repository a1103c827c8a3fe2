"""Talking to the API server: the connection, REST calls, informers and the kinds of object."""
