# Numba ignores a cache that it cannot write to, so each container gets a copy of the image's kernels.
set -e
mkdir -p "$HOME" "$NUMBA_CACHE_DIR"
cp -R /srv/kernels/. "$NUMBA_CACHE_DIR"
exec "$@"
