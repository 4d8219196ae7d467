// The one renderer and the one camera of all clips in 3D. A browser allows only a few renderers.

const NO_WEBGL = "No 3D, as this browser lacks WebGL 2 or has it turned off.";
const SKY = "#c9d7e6", MOST_PIXELS_3D = 2 ** 22;
const FOG_FROM = 5, FOG_TO = 14; // times the camera's distance
// Degrees, as MuJoCo has them, for a robot that faces along x.
const SIDES = { left: [-90, -8], right: [90, -8], front: [180, -8], top: [0, -89.9] };
const KEY_DEGREES = 10, KEY_ZOOM = 1.2, MOST_RISES = 6;

// MuJoCo has z up, and glTF y.
const yUp = (x, y, z) => new THREE.Vector3(x, z, -y);

const view3d = {
  choice: null, // whether the user wants 3D. It outlasts the clip.
  isOn: false,
  problem: null,
  changes: 0, // counts whatever needs a new picture, besides a new frame
  seconds: 0, // that the last picture took, which without a GPU can be one
  reach: null, // the camera's distance at first
  onSide: () => {},
  isHidden: () => false,

  // Returns whether it can draw.
  start() {
    if (this.renderer || this.problem) return !this.problem;
    const canvas = element("canvas"), context = canvas.getContext("webgl2", { antialias: devicePixelRatio < 2, alpha: false });
    if (!context) {
      this.problem = NO_WEBGL;
      return false;
    }
    canvas.addEventListener("webglcontextrestored", () => this.changes++);
    this.renderer = new THREE.WebGLRenderer({ canvas, context });
    // The controls move `rig` around the origin. Each clip carries it along with its robot.
    Object.assign(this, { rig: new THREE.PerspectiveCamera(), target: new THREE.Vector3(), camera: new THREE.PerspectiveCamera() });
    const sun = new THREE.DirectionalLight("white", 1.9), headlight = new THREE.DirectionalLight("white", 1.3);
    sun.position.set(0.7, 1, 0.4);
    headlight.target.position.z = -1;
    headlight.position.set(0, 0, 0);
    this.camera.add(headlight, headlight.target);
    this.world = Object.assign(new THREE.Scene(), { background: new THREE.Color(SKY), fog: new THREE.Fog(SKY) });
    this.world.add(new THREE.AmbientLight("white", 0.6), sun, this.camera);
    return true;
  },

  // Each clip begins as its video does.
  forgetCamera() {
    this.reach = null;
  },

  // Degrees in the direction that it looks, as MuJoCo has them.
  place(azimuth, elevation, distance) {
    const [turn, rise] = [azimuth, clamp(elevation, -89.9, 89.9)].map(THREE.MathUtils.degToRad);
    const ahead = yUp(Math.cos(rise) * Math.cos(turn), Math.cos(rise) * Math.sin(turn), Math.sin(rise));
    this.rig.position.copy(this.target).addScaledVector(ahead, -distance);
    this.rig.lookAt(this.target);
    this.changes++;
  },

  get distance() {
    return this.rig.position.distanceTo(this.target);
  },

  move(turn, rise, zoom) {
    const { x, y, z } = this.rig.getWorldDirection(new THREE.Vector3()), { radToDeg } = THREE.MathUtils;
    this.place(radToDeg(Math.atan2(-z, x)) + turn, radToDeg(Math.asin(y)) + rise, this.distance * zoom);
  },

  showSide(name) {
    if (!this.reach) return;
    const { distance } = this;
    this.target.set(0, 0, 0);
    this.place(...SIDES[name], distance);
    this.onSide();
    // In a pit or on stairs, it rises until the ground no longer hides the robot.
    for (let tries = 0; tries < MOST_RISES && this.isHidden(); tries++) this.move(0, -KEY_DEGREES, 1);
  },

  // Lets the mouse, fingers and the keyboard move the camera on this canvas.
  listen(canvas) {
    const controls = Object.assign(new THREE.OrbitControls(this.rig, canvas), { target: this.target });
    controls.update();
    controls.addEventListener("change", () => this.changes++);
    const move = (...how) => () => this.move(...how);
    canvas.onkeydown = (event) => onKey(event, {
      ArrowLeft: move(-KEY_DEGREES, 0, 1), ArrowRight: move(KEY_DEGREES, 0, 1),
      ArrowUp: move(0, -KEY_DEGREES, 1), ArrowDown: move(0, KEY_DEGREES, 1),
      "+": move(0, 0, 1 / KEY_ZOOM), "=": move(0, 0, 1 / KEY_ZOOM), "-": move(0, 0, KEY_ZOOM),
    });
    return controls;
  },

  // Sets the camera for a posed part. `heading` is where its robot faced when a side was chosen.
  aim({ camera: start, fovy, centre }, heading, shape) {
    if (!this.reach) {
      this.reach = start.distance || 1;
      this.target.set(0, 0, 0);
      this.rig.fov = fovy;
      this.place(start.azimuth, start.elevation, this.reach);
    }
    const { camera, rig, distance } = this, seen = Math.max(distance, this.reach);
    const turn = new THREE.Quaternion().setFromAxisAngle(yUp(0, 0, 1), heading);
    camera.position.copy(rig.position).applyQuaternion(turn).add(centre.getWorldPosition(new THREE.Vector3()));
    camera.quaternion.multiplyQuaternions(turn, rig.quaternion);
    // A narrow picture keeps the width of a square one.
    Object.assign(camera, { fov: rig.fov, aspect: shape, zoom: Math.min(1, shape), near: distance / 40, far: FOG_TO * seen });
    camera.updateProjectionMatrix();
    camera.updateMatrixWorld();
    Object.assign(this.world.fog, { near: FOG_FROM * seen, far: camera.far });
  },

  draw(objects, canvas) {
    const { renderer, world } = this, { width, height } = canvas, began = performance.now();
    if (renderer.domElement.width !== width || renderer.domElement.height !== height) renderer.setSize(width, height, false);
    world.add(...objects);
    renderer.render(world, this.camera);
    world.remove(...objects);
    canvas.getContext("2d").drawImage(renderer.domElement, 0, 0);
    this.seconds = (performance.now() - began) / 1000;
  },
};

for (const button of $("sides").children) button.onclick = () => view3d.showSide(button.value);
$("contacts").onchange = () => view3d.changes++;
