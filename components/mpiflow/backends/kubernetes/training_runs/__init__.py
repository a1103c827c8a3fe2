"""The TrainingRun resource: clients write its spec, and the controller its status."""
