// What 3D draws over the shapes: the contact points, and the trail of one point of a body.

const CONTACT_COLOUR = "#ff3b1f", TRAIL_COLOUR = "#ffd400";
const CONTACT_SIZE = 0.009, TRAIL_SIZE = 0.0035; // radii, times the camera's distance

// Drawn last and through everything, as a contact lies between two shapes.
function onTop(object, order) {
  Object.assign(object.material, { depthTest: false, fog: false, transparent: true });
  return Object.assign(object, { renderOrder: order, frustumCulled: false });
}

function dots(points, radius, colour, order) {
  const mesh = new THREE.InstancedMesh(new THREE.SphereGeometry(radius, 10, 6), new THREE.MeshBasicMaterial({ color: colour }), points.length);
  points.forEach((point, index) => mesh.setMatrixAt(index, new THREE.Matrix4().setPosition(point)));
  return onTop(mesh, order);
}

function contactDots({ contacts }, frame) {
  if (!contacts?.counts[frame] || !$("contacts").checked) return [];
  const { counts, points } = contacts, first = counts.slice(0, frame).reduce((a, b) => a + b, 0);
  const places = upTo(counts[frame]).map((index) => yUp(...new THREE.Vector3().fromBufferAttribute(points, first + index)));
  return [dots(places, CONTACT_SIZE * view3d.distance, CONTACT_COLOUR, 2)];
}

const bodyName = (body) => body.userData.name;

const trail = {
  chosen: null, // a body's name, and a point in its frame. It outlasts the clip.
  paths: new WeakMap(), // by the env

  choose(name, point) {
    this.chosen = name ? { name, point } : null;
    view3d.changes++;
  },

  // The menu gives no point, so it takes the body's far end: of a leg, its foot.
  farEnd(body) {
    const toBody = body.matrixWorld.clone().invert(), end = new THREE.Vector3(), point = new THREE.Vector3();
    for (const mesh of meshesIn(body)) {
      const matrix = toBody.clone().multiply(mesh.matrixWorld), { position } = mesh.geometry.attributes;
      for (let index = 0; index < position.count; index++) {
        if (point.fromBufferAttribute(position, index).applyMatrix4(matrix).lengthSq() > end.lengthSq()) end.copy(point);
      }
    }
    return end;
  },

  // Where the point is in each frame, or null in one that lacks the body.
  pathOf(env, frames) {
    const { chosen } = this;
    if (this.paths.get(env)?.chosen !== chosen) {
      const points = upTo(frames).map((frame) => {
        const body = env.pose(frame).bodies.find((body) => bodyName(body) === chosen.name);
        return body ? body.localToWorld((chosen.point ??= this.farEnd(body)).clone()) : null;
      });
      this.paths.set(env, { chosen, points });
    }
    return this.paths.get(env).points;
  },

  // A dot for each frame of this episode so far. Dots that spread on the ground are a slip.
  objects(env, frame, frames) {
    if (!this.chosen) return [];
    const first = 1 + Math.max(-1, ...env.breaks.filter((last) => last < frame));
    const points = this.pathOf(env, frames).slice(first, frame + 1).filter(Boolean);
    const line = new THREE.Line(new THREE.BufferGeometry().setFromPoints(points), new THREE.LineBasicMaterial({ color: TRAIL_COLOUR }));
    const radius = TRAIL_SIZE * view3d.distance;
    return [onTop(line, 1), dots(points, 1.4 * radius, "#3a2f00", 3), dots(points, radius, TRAIL_COLOUR, 4)];
  },

  // Chooses the point under a click, or none where no body is.
  pick(part, x, y) {
    const ray = new THREE.Raycaster();
    ray.setFromCamera(new THREE.Vector2(x, y), view3d.camera);
    const hits = part.bodies.flatMap((body) => ray.intersectObject(body).map((hit) => ({ ...hit, body })));
    const [hit] = hits.filter(({ object }) => object.visible && object.parent.visible).sort((a, b) => a.distance - b.distance);
    this.choose(hit && bodyName(hit.body), hit?.body.worldToLocal(hit.point));
  },

  showMenu(parts) {
    const names = new Set(parts.flatMap(({ bodies }) => bodies.map(bodyName)));
    const options = [["", "No trail"], ...[...names].map((name) => [name, name.split("/").findLast(Boolean)])];
    setOptions($("trail"), options, names.has(this.chosen?.name) ? this.chosen.name : "");
  },
};

$("trail").onchange = () => trail.choose($("trail").value, null);
