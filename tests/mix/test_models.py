import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from helpers import tiny_network
from torch import nn
from torchvision import models
from torchvision.models.convnext import CNBlockConfig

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
    "efficientnet": (
        models.efficientnet_b0,
        lambda m, x: cam(last(m.features(x)), m.classifier[1]),
    ),
    "mobilenet_v2": (models.mobilenet_v2, lambda m, x: cam(last(m.features(x)), m.classifier[1])),
    "mobilenet_v3": (
        models.mobilenet_v3_small,
        lambda m, x: cam(m.classifier[:3](last(m.features(x))), m.classifier[3]),
    ),
    "densenet": (
        lambda: models.DenseNet(4, (1, 1, 1, 1)),
        lambda m, x: cam(last(m.features(x).relu()), m.classifier),
    ),
    "convnext": (
        lambda: models.ConvNeXt([CNBlockConfig(8, n, 1) for n in (8, 8, 8, None)]),
        lambda m, x: cam(last(m.classifier[0](m.features(x))), m.classifier[2]),
    ),
    "swin": (
        lambda: models.SwinTransformer([4, 4], 8, [1] * 4, [1] * 4, [7, 7]),
        lambda m, x: cam(m.norm(m.features(x)), m.head),
    ),
    "squeezenet": (
        lambda: models.squeezenet1_1(num_classes=5),
        lambda m, x: F.conv2d(m.features(x), m.classifier[1].weight).amax(1),
    ),
    "hf-resnet": (
        hf_resnet,
        lambda m, x: cam(last(m.resnet(x).last_hidden_state), m.classifier[1]),
    ),
    **{
        f"timm-{name}": (lambda name=name: timm.create_model(name), from_timm)
        for name in (
            *(
                "resnet18",
                "mobilenetv3_small_050",
            ),
            *("convnext_atto", "swin_tiny_patch4_window7_224"),
        )
    },
}


@pytest.mark.parametrize(("make", "by_hand"), FAMILIES.values(), ids=FAMILIES)
def test_attention_is_found_with_no_arguments(make, by_hand):
    model, images = make(), torch.randn(2, 3, 224, 224)
    found = ModelAttention(model)(images)
    with torch.no_grad():
        expected = by_hand(model.eval(), images)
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
    watcher = ClassTokenAttention()
    watcher.layers.append(F.pad(weights.flatten(1), (1, 0)))
    assert divmod(int(watcher.map(197, (14, 14)).argmax()), 7) == (4, 2)


@pytest.mark.parametrize("class_token", [False, True])
def test_a_vit_that_pools_its_patches_gets_class_activation_maps(class_token):
    model, _ = timm_vit(True, class_token=class_token, global_pool="avg")
    images = torch.randn(2, 3, 64, 64)
    expected = cam(model.eval().fc_norm(model.forward_features(images)[:, -16:]), model.head)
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


def test_named_layers(batch):
    model = tiny_network()
    earlier = ModelAttention(model, features="5", classifier=model[-1])(batch.images)
    torch.testing.assert_close(earlier, cam(last(model.eval()[:6](batch.images)), model[-1]))


class Cosine(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 8))

    def forward(self, features, targets=None):
        logits = F.linear(F.normalize(features), F.normalize(self.weight))
        return logits if targets is None else logits - 0.5 * F.one_hot(targets, 3)


@pytest.mark.parametrize(
    "head",
    [
        lambda: [nn.Flatten(), nn.Linear(512, 9), nn.ReLU(), nn.Linear(9, 3)],
        lambda: [nn.AdaptiveAvgPool2d(16), nn.Flatten(), nn.Linear(2048, 3)],
        lambda: [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 8), Cosine()],
    ],
    ids=["flattened", "stretched", "cosine"],
)
def test_any_other_head_gets_the_norm_of_its_features(head, batch):
    body = tiny_network()[:9]
    mix = OcCaMix(nn.Sequential(body, *head()), p=1)
    details = mix.details(batch)
    torch.testing.assert_close(details.attention, body.eval()(batch.images).norm(dim=1))
    assert details.targets.shape == (5, 3) and "feature norm of '0'" in repr(mix)


@pytest.mark.parametrize("name", ["repvit_m0_9", "swiftformer_xs", "levit_128s"])
def test_distilled_models_get_class_activation_maps(name):
    attend = ModelAttention(timm.create_model(name, num_classes=5))
    assert attend(torch.randn(1, 3, 224, 224)).shape in [(1, 7, 7), (1, 4, 4)]
    assert "class activation maps" in repr(attend)


def test_hugging_faces_dinov2(batch):
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=16, num_labels=3
    )
    mix = OcCaMix(transformers.Dinov2ForImageClassification(config), p=1)
    assert mix.details(batch).attention.shape == (5, 4, 4) and "class token" in repr(mix)


class TwoOutputs(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.body, self.fc, self.box = nn.Conv2d(3, 16, 8, 8), nn.Linear(16, 5), nn.Linear(16, 4)
        self.outputs = outputs

    def forward(self, images):
        pooled = self.body(images).mean((2, 3))
        return self.outputs(pooled, self.fc(pooled), self.box(pooled))


@pytest.mark.parametrize(
    ("outputs", "options"),
    [
        (lambda features, logits, box: (features, logits), {}),
        (lambda features, logits, box: [logits, features], {}),
        (lambda features, logits, box: {"box": box, "logits": logits}, {}),
        (lambda features, logits, box: logits, {}),
        (lambda features, logits, box: (box, logits), {"classifier": "fc"}),
    ],
)
def test_the_classifier_decides_the_attention_and_the_width(batch, outputs, options):
    model = TwoOutputs(outputs)
    details = OcCaMix(model, p=1, **options).details(batch)
    torch.testing.assert_close(details.attention, cam(last(model.body(batch.images)), model.fc))
    assert details.targets.shape == (5, 5)


def test_two_possible_classifiers_are_both_named(batch):
    with pytest.raises(OcCaMixError, match=r"'fc' \(5 outputs\) and 'box'.*classifier='fc'"):
        OcCaMix(TwoOutputs(lambda features, logits, box: (logits, box)))(batch)


def test_a_model_that_takes_the_targets_too(batch):
    class Margin(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = tiny_network()[:-1], Cosine()

        def forward(self, images, targets):
            return self.head(self.body(images), targets)

    model = Margin()
    with pytest.raises(OcCaMixError, match="forward=lambda images, targets"):
        OcCaMix(model, p=1)(batch)
    details = OcCaMix(model, p=1, forward=model).details(batch)
    assert details.targets.shape == (5, 3) and (details.pasted > 0).all()


def test_a_model_that_squeezes_its_batch(batch):
    class Squeezing(TwoOutputs):
        def forward(self, images):
            return self.fc(F.adaptive_avg_pool2d(self.body(images), 1).squeeze())

    model = Squeezing(None)
    expected = cam(last(model.body(batch.images[:1])), model.fc)
    torch.testing.assert_close(ModelAttention(model)(batch.images[:1]), expected)


@pytest.mark.parametrize("make", [tiny_network, lambda: timm_vit(True, dynamic_img_size=True)[0]])
def test_one_trace_serves_every_size(make):
    attend = ModelAttention(model := make())
    attend(torch.rand(1, 3, 64, 64))
    images = torch.rand(2, 3, 96, 48)
    assert torch.equal(attend(images), ModelAttention(model)(images))
