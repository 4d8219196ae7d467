// One clip in the player, in 3D. It shows only stored poses, so each goes with its frame's numbers.

const CLICK_PIXELS = 5;

class Track3d extends Track {
  envs = null;
  cell = 0;
  heading = 0;
  frame = 0;
  failure = null; // why its pane must do without 3D

  constructor(clip) {
    super(clip);
    this.frames = clip.num_frames;
    this.screen.classList.add("three");
    Object.assign(this.canvas, {
      tabIndex: 0, role: "application", ariaLabel: "The clip in 3D. The arrow keys turn it, and plus and minus zoom.",
    });
    this.load(clip);
  }

  async load(clip) {
    try {
      await loadThree();
      if (!view3d.start()) throw new Error(view3d.problem);
      const envs = clip.envs ?? (await loadEnvs(clip));
      if (!this.isClosed) this.show(clip, envs);
    } catch {
      this.failure = view3d.problem ?? DAMAGED_3D;
    }
  }

  // Live calls this with each new snapshot, and the camera stays as it is.
  show(clip, envs) {
    if (!this.controls) this.listen();
    for (const env of this.envs ?? []) env.close();
    Object.assign(this, { clip, envs, frames: clip.num_frames, isWaiting: false, drawn: null });
  }

  get env() {
    return this.envs?.[this.cell] ?? this.envs?.[0];
  }

  get parts() {
    return this.env?.parts ?? [];
  }

  listen() {
    const { canvas } = this;
    this.controls = view3d.listen(canvas);
    let start = null;
    canvas.addEventListener("pointerdown", (event) => (start = event.isPrimary && event.button === 0 ? event : null));
    canvas.addEventListener("pointerup", ({ offsetX, offsetY, clientX, clientY }) => {
      $("player").focus(); // so that the arrow keys still step
      if (!start || Math.hypot(clientX - start.clientX, clientY - start.clientY) > CLICK_PIXELS) return;
      trail.pick(this.aim(), (2 * offsetX) / canvas.clientWidth - 1, 1 - (2 * offsetY) / canvas.clientHeight);
    });
  }

  aim() {
    const part = this.env.pose(this.frame);
    view3d.aim(part, this.heading, this.canvas.width / this.canvas.height);
    return part;
  }

  isRobotHidden() {
    if (!this.env) return false;
    const { centre, scene, hidden } = this.aim(), eye = view3d.camera.position;
    const line = centre.getWorldPosition(new THREE.Vector3()).sub(eye), reach = line.length();
    scene.hide(hidden);
    const walls = scene.fixed.filter(({ visible, material }) => visible && !material.transparent);
    return new THREE.Raycaster(eye, line.normalize(), 0, 0.9 * reach).intersectObjects(walls).length > 0;
  }

  // Both of the robot's level axes count, as either may point up after a fall.
  faceRobot() {
    const robot = this.env?.pose(this.frame).robot;
    if (!robot) return;
    const [ahead, left] = [0, 1].map((axis) => new THREE.Vector3().setFromMatrixColumn(robot.matrixWorld, axis));
    const side = robot.matrixWorld.elements[9] < 0 ? -1 : 1; // on its back, its left is on the right
    this.heading = Math.atan2(-ahead.z - side * left.x, ahead.x - side * left.z);
  }

  follow(time) {
    const { canvas, screen, env } = this, { clientWidth, clientHeight } = screen;
    if (!env || !clientWidth || !clientHeight) return;
    this.frame = this.frameAt(time);
    const scale = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS_3D / clientWidth / clientHeight));
    const size = { width: Math.round(scale * clientWidth), height: Math.round(scale * clientHeight) };
    const picture = () => [this.frame, this.cell, view3d.changes, size.width, size.height].join();
    if (this.drawn === picture()) return;
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    if (trail.chosen) trail.pathOf(env, this.frames); // which poses every frame
    const part = this.aim(), marks = [...contactDots(part, this.frame), ...trail.objects(env, this.frame, this.frames)];
    part.scene.hide(part.hidden);
    view3d.draw([part.scene.root, env.root, ...marks], canvas);
    dispose(marks);
    for (const mark of marks) mark.dispose?.();
    this.drawn = picture();
  }

  jump() {}

  close() {
    this.isClosed = true;
    this.controls?.dispose();
    for (const env of this.envs ?? []) env.close();
  }
}
