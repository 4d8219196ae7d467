#!/bin/sh
# Installs the named packages with the system's package manager, and says so first.
set -eu
has() { command -v "$1" >/dev/null; }
sudo=""
[ "$(id -u)" = 0 ] || sudo=sudo

echo "Missing: $*. Installing with the system's package manager, which may ask for your password."
if has apt-get; then
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
elif has brew; then
  brew install "$@"
elif has dnf; then
  $sudo dnf install -y "$@"
elif has pacman; then
  $sudo pacman -S --noconfirm "$@"
else
  echo "Found none of apt-get, brew, dnf and pacman. Install $* and run this again." >&2
  exit 1
fi
