#!/bin/sh
# Builds the page's copy of three.js: all of it, with its glTF loader and its orbit controls.
set -eu
out="$(cd "$(dirname "$0")/.." && pwd)/torchrec_video/gallery/static/three"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"
npm install --silent --no-audit --no-fund three@0.188.0 esbuild@0.28.2
cat > entry.js <<'END'
export * from "three";
export { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";
export { OrbitControls } from "three/addons/controls/OrbitControls.js";
END
mkdir -p "$out"
npx esbuild entry.js --bundle --minify --format=iife --global-name=THREE --outfile="$out/three.min.js"
cp node_modules/three/LICENSE "$out/LICENSE"
