# So that an overlay's `images` sets MPIFLOW_CONTROLLER_IMAGE too.
images:
  - {kind: Deployment, path: 'spec/template/spec/containers[]/env[]/value'}
