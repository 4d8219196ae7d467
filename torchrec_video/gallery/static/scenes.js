// The glTF files behind 3D: a scene for each model, which clips share, and a clip's own poses.

const KEPT_SCENES = 6;
const DAMAGED_3D = "No 3D, as a file for it is missing or damaged. torchrec-video draw makes it anew.";

let threeLoading;
function loadThree() {
  if (window.THREE) return null;
  return (threeLoading ??= server.read(server.url("three.js"), "text").then((textContent) => {
    document.head.append(element("script", { textContent }));
  }));
}

async function readGltf(bytes) {
  const [buffer] = await Promise.all([bytes, loadThree()]);
  return new THREE.GLTFLoader().parseAsync(buffer, "");
}

const bytesAt = (path, stem) =>
  (isServed ? server.read(server.url(path), "arrayBuffer") : exported(stem).then(({ bytes }) => fromBase64(bytes)));

// Without a GPU, these are several times as quick as glTF's own. A gloss shows a black robot's form.
function plainMaterial({ color, map, opacity, side, flatShading }, colour = [...color, opacity], hasGloss = false) {
  const transparent = colour[3] < 1;
  return new (hasGloss ? THREE.MeshPhongMaterial : THREE.MeshLambertMaterial)({
    ...(hasGloss && { specular: "#383838", shininess: 12 }),
    color: new THREE.Color(...colour.slice(0, 3)), opacity: colour[3], transparent, depthWrite: !transparent, map, side, flatShading,
  });
}

function meshesIn(root) {
  const meshes = [];
  root.traverse((node) => node.isMesh && meshes.push(node));
  return meshes;
}

function usePlainMaterials(meshes) {
  const made = new Map();
  for (const mesh of meshes) {
    if (!made.has(mesh.material)) made.set(mesh.material, plainMaterial(mesh.material));
    mesh.material = made.get(mesh.material);
    if (mesh.material.map) mesh.material.map.anisotropy = 4;
  }
}

function dispose(meshes) {
  for (const { geometry, material } of meshes) for (const part of [geometry, material, material.map]) part?.dispose();
}

// A model's meshes, and the shapes that stand still.
class ModelScene {
  static loaded = new Map(); // by id. The one that was used last comes last.

  static of(id) {
    const { loaded } = ModelScene, loading = loaded.get(id) ?? ModelScene.load(id);
    loaded.delete(id);
    loaded.set(id, loading);
    loading.catch(() => loaded.delete(id));
    for (const [old, scene] of [...loaded].slice(0, -KEPT_SCENES)) {
      loaded.delete(old);
      scene.then(({ meshes }) => dispose(meshes.values()), () => {});
    }
    return loading;
  }

  static async load(id) {
    const gltf = await readGltf(bytesAt(`scenes/${id}`, `${id}-scene`));
    const meshes = await gltf.parser.getDependencies("mesh");
    return new ModelScene(gltf.scene, new Map(meshes.map((mesh, index) => [gltf.parser.json.meshes[index].name, mesh])));
  }

  constructor(root, meshes) {
    Object.assign(this, { root, meshes, fixed: meshesIn(root), materials: new Map() });
    usePlainMaterials(this.fixed);
    root.updateMatrixWorld();
    root.traverse((node) => (node.matrixAutoUpdate = false));
  }

  meshFor({ mesh: name, colour }) {
    const { geometry, material } = this.meshes.get(name), key = `${name} ${colour}`;
    if (!this.materials.has(key)) this.materials.set(key, plainMaterial(material, colour, true));
    return new THREE.Mesh(geometry, this.materials.get(key));
  }

  // An env has those shapes in its poses, as it has moved or changed them.
  hide(shapes) {
    for (const mesh of this.fixed) mesh.visible = !shapes.has(mesh.userData.shape);
  }
}

// One env of a clip. It has a part for each model that it shows, as a model may change at a reset.
class PosedEnv {
  constructor(root, tracks, fps) {
    Object.assign(this, { root, fps, breaks: root.children[0].userData.breaks, groups: root.children[0].children });
    const nodes = new Map();
    root.traverse((node) => nodes.set(node.name, node));
    this.moves = tracks.flatMap((track) => {
      const [name, property] = track.name.split(".");
      return nodes.has(name) ? [{ value: nodes.get(name)[property], curve: track.InterpolantFactoryMethodDiscrete() }] : [];
    });
    this.ownMeshes = meshesIn(root);
    usePlainMaterials(this.ownMeshes);
  }

  async attach(sceneIds, parser) {
    this.parts = await Promise.all(this.groups.map(async (group) => {
      const { scene: index, hidden, contacts, robot, ...view } = group.userData, scene = await ModelScene.of(sceneIds[index]);
      const nodes = [];
      group.traverse((node) => nodes.push(node));
      for (const node of nodes) if (node.userData.mesh) node.add(scene.meshFor(node.userData));
      const bodies = nodes.filter(({ userData }) => "body" in userData);
      return {
        ...view, group, scene, bodies, hidden: new Set(hidden), robot: bodies.find(({ userData }) => userData.body === robot),
        centre: group.children.find(({ userData }) => userData.name === "centre"),
        contacts: contacts && { counts: contacts.counts, points: await parser.getDependency("accessor", contacts.points) },
      };
    }));
    return this;
  }

  // Puts everything where it is in this frame, and returns the part that it shows.
  pose(frame) {
    for (const { value, curve } of this.moves) value.fromArray(curve.evaluate((frame + 0.5) / this.fps));
    this.root.traverse((node) => (node.visible = node.scale.x > 0));
    this.root.updateMatrixWorld();
    return this.parts.find(({ group }) => group.visible);
  }

  close() {
    dispose(this.ownMeshes);
  }
}

// A PosedEnv for each of a clip's cells.
async function loadEnvs(clip) {
  clip.scenes.slice(0, 1).forEach(ModelScene.of); // it is the larger file, so it starts at once
  const gltf = await readGltf(clip.poses ? fromBase64(clip.poses) : bytesAt(`clips/${clip.id}/poses`, `${clip.id}-poses`));
  const tracks = gltf.animations[0]?.tracks ?? [];
  return Promise.all(gltf.scenes.map((root) => new PosedEnv(root, tracks, clip.fps).attach(clip.scenes, gltf.parser)));
}
