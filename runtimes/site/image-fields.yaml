# So that an overlay's `images` sets the helper image too.
images:
  - {kind: ConfigMap, path: data/helper_image}
