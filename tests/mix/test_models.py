import copy

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from helpers import tiny_network
from torch import nn
from torchvision import models

from occamix_cache import ModelAttention, OcCaMix, OcCaMixError
from occamix_cache.mix.class_token import ClassTokenAttention


def cam(cells, classifier):
    """Equation 2, for cells (B, h, w, C)."""
    return F.linear(cells, classifier.weight).amax(-1)


def last(features):
    return features.permute(0, 2, 3, 1)


def resnet(m, x):
    return cam(last(nn.Sequential(*list(m.children())[:-2])(x)), m.fc)


def from_timm(m, x):
    features = m.forward_features(x)
    cells = (features if getattr(m, "output_fmt", "") == "NHWC" else last(features)).flatten(0, 2)
    alone = (
        cells[:, None, None] if getattr(m, "output_fmt", "") == "NHWC" else cells[..., None, None]
    )
    return cam(m.forward_head(alone, pre_logits=True), m.get_classifier()).view(len(x), 7, 7)


def hf_resnet():
    config = transformers.ResNetConfig(hidden_sizes=[8, 8, 8, 16], depths=[1] * 4, num_labels=5)
    return transformers.ResNetForImageClassification(config)


# Each model, and its attention written out by hand.
FAMILIES = {
    "resnet": (models.resnet18, resnet),
    "resnext": (models.resnext50_32x4d, resnet),
    "efficientnet": (
        models.efficientnet_b0,
        lambda m, x: cam(last(m.features(x)), m.classifier[1]),
    ),
    "mobilenet_v2": (models.mobilenet_v2, lambda m, x: cam(last(m.features(x)), m.classifier[1])),
    "mobilenet_v3": (
        models.mobilenet_v3_small,
        lambda m, x: cam(m.classifier[:3](last(m.features(x))), m.classifier[3]),
    ),
    "densenet": (models.densenet121, lambda m, x: cam(last(m.features(x).relu()), m.classifier)),
    "convnext": (
        models.convnext_tiny,
        lambda m, x: cam(last(m.classifier[0](m.features(x))), m.classifier[2]),
    ),
    "swin": (models.swin_t, lambda m, x: cam(m.norm(m.features(x)), m.head)),
    "hf-resnet": (
        hf_resnet,
        lambda m, x: cam(last(m.resnet(x).last_hidden_state), m.classifier[1]),
    ),
    **{
        f"timm-{name}": (lambda name=name: timm.create_model(name), from_timm)
        for name in (
            *(
                "resnet18",
                "resnext50_32x4d",
                "efficientnet_b0",
                "mobilenetv2_100",
                "mobilenetv3_small_050",
            ),
            *("densenet121", "convnext_atto", "swin_tiny_patch4_window7_224"),
        )
    },
}


@pytest.mark.parametrize(("make", "by_hand"), FAMILIES.values(), ids=FAMILIES)
def test_attention_is_found_with_no_arguments(make, by_hand):
    model, images = make(), torch.randn(2, 3, 224, 224)
    found = ModelAttention(model)(images)
    with torch.no_grad():
        expected = by_hand(model.eval(), images)
    assert found.shape == (2, 7, 7)
    torch.testing.assert_close(
        found / expected.std(), expected / expected.std(), atol=1e-2, rtol=1e-3
    )


def timm_vit(fused, **options):
    model = timm.models.VisionTransformer(64, 16, embed_dim=16, depth=2, num_heads=2, **options)
    for block in model.blocks:
        block.attn.fused_attn = fused
    return model, [
        (block.attn, block.attn.qkv.weight, block.attn.qkv.bias) for block in model.blocks
    ]


def torchvision_vit():
    model = models.VisionTransformer(64, 16, 2, 2, 16, 16)
    layers = [layer.self_attention for layer in model.encoder.layers]
    return model, [(layer, layer.in_proj_weight, layer.in_proj_bias) for layer in layers]


@pytest.mark.parametrize(
    "make",
    [
        lambda: timm_vit(True),
        lambda: timm_vit(False),
        lambda: timm_vit(True, reg_tokens=4),
        torchvision_vit,
    ],
)
def test_a_vit_gives_its_class_tokens_attention(make):
    (model, layers), images, weights = make(), torch.randn(2, 3, 64, 64), []
    for _, weight, _ in layers:
        nn.init.normal_(weight, std=0.5)
    found = ModelAttention(model)(images)

    def note(tokens, weight, bias):
        query, key, _ = F.linear(tokens, weight, bias).unflatten(-1, (3, 2, 8)).unbind(2)
        weights.append(
            (torch.einsum("bhd,bthd->bht", query[:, 0], key) / 8**0.5).softmax(-1).mean(1)
        )

    for layer, weight, bias in layers:
        layer.register_forward_pre_hook(lambda _, args, w=weight, b=bias: note(args[0], w, b))
    model.eval()(images)
    torch.testing.assert_close(found, torch.stack(weights).mean(0)[:, -16:].view(2, 4, 4))


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_hugging_faces_vit(implementation, batch):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = transformers.ViTConfig(
        image_size=64,
        num_labels=3,
        initializer_range=0.3,
        attn_implementation=implementation,
        **sizes,
    )
    model = transformers.ViTForImageClassification(config)
    details = OcCaMix(model, top_n=3, p=1).details(batch)
    model.set_attn_implementation("eager")
    layers = model.eval()(batch.images, output_attentions=True).attentions
    torch.testing.assert_close(
        details.attention, torch.stack(layers).mean((0, 2))[:, 0, 1:].view(5, 4, 4)
    )


def test_a_lone_spike_does_not_outshine_an_object():
    weights = torch.zeros(1, 14, 14)
    weights[0, 2, 11], weights[0, 7:11, 3:7] = 100, 1
    watcher = ClassTokenAttention(197)
    watcher.layers.append(F.pad(weights.flatten(1), (1, 0)))
    assert divmod(int(watcher.map((14, 14)).argmax()), 7) == (4, 2)


def test_a_vit_that_pools_its_patches_gets_class_activation_maps():
    model, _ = timm_vit(True, class_token=False, global_pool="avg")
    images = torch.randn(2, 3, 64, 64)
    expected = cam(model.eval().fc_norm(model.forward_features(images)), model.head)
    torch.testing.assert_close(ModelAttention(model)(images), expected.view(2, 4, 4))


def test_a_homemade_head_with_functional_activations():
    class Homemade(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.hidden, self.out = (
                nn.Conv2d(3, 6, 8, 8),
                nn.Linear(6, 5),
                nn.Linear(5, 3),
            )

        def forward(self, images):
            pooled = F.avg_pool2d(F.relu(self.body(images)), 4).view(len(images), -1)
            return F.log_softmax(self.out(F.relu(self.hidden(pooled))), dim=1)

    model, images = Homemade(), torch.randn(2, 3, 32, 32)
    expected = cam(model.hidden(last(model.body(images).relu())).relu(), model.out)
    torch.testing.assert_close(ModelAttention(model)(images), expected)


def test_a_stock_resnet_on_32_px_says_what_to_do():
    with pytest.raises(OcCaMixError, match=r"1x1 feature map.*stride 1"):
        ModelAttention(models.resnet18())(torch.rand(2, 3, 32, 32))


def test_other_models_are_told_how_and_can_name_their_layers(batch):
    flat = nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.Flatten(), nn.Linear(64, 3))
    with pytest.raises(OcCaMixError, match=r"features='layer4', classifier='fc'.*attention="):
        OcCaMix(flat, top_n=3, p=1)(batch)
    model = tiny_network()
    earlier = ModelAttention(model, features="5", classifier=model[-1])(batch.images)
    torch.testing.assert_close(earlier, cam(last(model.eval()[:6](batch.images)), model[-1]))


def test_the_model_is_left_as_it_was(batch):
    model = tiny_network()
    model[1].eval()
    state, modes = copy.deepcopy(model.state_dict()), [m.training for m in model.modules()]
    mix = OcCaMix(model, top_n=3, p=1)
    assert not any(part.requires_grad for part in mix.details(batch))
    with pytest.raises(RuntimeError):
        mix(batch._replace(images=batch.images[:, :2]))
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert [m.training for m in model.modules()] == modes
    assert not any(m._forward_hooks for m in model.modules())
    assert not isinstance(mix, nn.Module)
