"""The dashboard's server: a REST API over the client and its views, and the built app."""
