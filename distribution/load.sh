#!/bin/sh
# Checks this bundle, pushes its images to a registry, and writes manifests that name them into site/.
#   sh load.sh registry.example/ml      BUILDER may name podman, buildah or docker, with its options.
set -eu
cd "$(dirname "$0")"
fail() { echo "$1" >&2; exit "${2:-1}"; }

registry=${1:-} && registry=${registry%/}
case $registry in
  '' | -* | *://* | *[!A-Za-z0-9._:/-]*) fail "Name your registry, with no scheme, as in: sh load.sh registry.example/ml" 2 ;;
esac
builder=${BUILDER:-$(command -v podman || command -v buildah || command -v docker)} ||
  fail "There is nothing to push with. Install podman, buildah or docker." 2
sha256sum --check --quiet SHA256SUMS || fail "The bundle is damaged or incomplete, so nothing was pushed. Copy it again."
. ./bundle.env

for archive in images/*.tar; do
  [ -e "$archive" ] || continue
  image=$(basename "$archive" .tar):$VERSION
  case ${builder%% *} in
    *buildah) $builder pull --quiet "docker-archive:$archive" ;;
    *) $builder load --input "$archive" ;;
  esac
  $builder tag "$BUILT_FOR/$image" "$registry/$image"
  $builder push "$registry/$image" || fail "Pushing $image failed. Log in to $registry, and run this again."
done

(cd manifests && find . -type f) | while read -r file; do
  mkdir -p "site/${file%/*}"
  sed "s|$BUILT_FOR/\(mpiflow-[a-z]*:$VERSION\)|$registry/\1|g" "manifests/$file" > "site/$file"
done
echo "$PWD/site names the images in $registry. Install the client with: pip install --no-index -f $PWD/wheels mpiflow"
