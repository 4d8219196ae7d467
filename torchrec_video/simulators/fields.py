"""The fields of MuJoCo's model and data that a picture depends on."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

MOVING_FIELDS = "qpos", "mocap_pos", "mocap_quat"  # of `MjData`
# Also of `MjData`, for a view that shows contacts or forces.
DYNAMIC_FIELDS = "qvel", "act", "ctrl", "xfrc_applied"

# What an env may change in its model to move a goal or to recolour a body. A stored `state/model`
# is these, in this order.
VISUAL_FIELDS = (
    *("body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size", "geom_rgba", "geom_matid"),
    *("site_pos", "site_quat", "site_size", "site_rgba", "mat_rgba", "cam_pos", "cam_quat"),
    *("light_pos", "light_dir", "light_diffuse"),
)
# They draw nothing, but a camera that follows a body aims at its centre of mass.
INERTIAL_FIELDS = "body_ipos", "body_iquat", "body_mass", "body_subtreemass"
# The rest that a renderer reads anew for each picture. A stored scene lists those of its MuJoCo.
APPEARANCE_FIELDS = (
    *INERTIAL_FIELDS,
    *("qpos0", "jnt_pos", "jnt_axis", "geom_group", "geom_rbound", "site_matid", "site_group"),
    *("cam_fovy", "cam_intrinsic", "cam_sensorsize", "cam_pos0", "cam_poscom0", "cam_mat0"),
    *("light_active", "light_castshadow", "light_ambient", "light_specular", "light_attenuation"),
    *("light_cutoff", "light_exponent", "light_pos0", "light_poscom0", "light_dir0"),
    *("mat_texid", "mat_texuniform", "mat_texrepeat", "mat_emission", "mat_specular"),
    *("mat_shininess", "mat_reflectance", "tendon_rgba", "tendon_width", "tendon_matid"),
    *("tendon_group", "tendon_range", "tendon_lengthspring", "skin_rgba", "flex_rgba"),
    *("vis.headlight.ambient", "vis.headlight.diffuse", "vis.headlight.specular"),
    *("vis.rgba.haze", "vis.rgba.fog"),
)
# A state may give any of these under its own name.
MODEL_FIELDS = (*VISUAL_FIELDS, *APPEARANCE_FIELDS, "geom_dataid")


def arrays_of(model: object, names: Iterable[str]) -> list[np.ndarray]:
    """Return these fields as views of the model's own memory. A name may have dots."""
    return [operator.attrgetter(name)(model) for name in names]


def data_fields(state: Any) -> Any:
    """Return the arrays that a picture needs of an `MjData` or the like, or of a list of those.

    Any other state is returned as it is.
    """
    if isinstance(state, list) and state and hasattr(state[0], "qpos"):
        return list(map(data_fields, state))
    if isinstance(state, Mapping) or not hasattr(state, "qpos"):
        return state
    fields = {name: getattr(state, name, None) for name in MOVING_FIELDS}
    return {name: x for name, x in fields.items() if x is not None and 0 not in x.shape}
