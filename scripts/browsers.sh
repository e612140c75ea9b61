# shellcheck shell=bash
# Finds the browser for the tests. Source it from the root, after scripts/paths.sh.

# CHROMIUM is the browser as installed. FAST_CHROMIUM is the same on a GPU, and on lavapipe without one.
CHROMIUM=$(command -v "${CHROMIUM:-chromium}")
FAST_CHROMIUM=$CHROMIUM
if [[ -n ${VK_DRIVER_FILES:-} && -x ${CHROMIUM_DIR:-/usr/lib/chromium}/chromium ]] && ! ocellus_has_gpu; then
  FAST_CHROMIUM=$PWD/scripts/chromium-lavapipe
fi
export CHROMIUM FAST_CHROMIUM
