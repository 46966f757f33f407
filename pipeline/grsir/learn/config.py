"""Every hyperparameter of training, with its reason. The sizes of the perturbations are in `AugmentationConfig`."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class NetworkConfig:
    """The shape and the optimisation of a multilayer perceptron."""

    hidden_sizes: tuple[int, ...]
    step_count: int
    learning_rate: float  # the largest change of a weight in one step
    weight_decay: float  # divided by the number of independent samples, like a Gaussian prior
    batch_size: int = 512  # large enough that arithmetic, and not the interpreter, bounds a step
    warmup_steps: int = 40  # lets the optimiser's second moments settle
    preconditioner_interval: int = 20  # steps between eigendecompositions, which cost several steps each


@dataclass(frozen=True)
class TrainingConfig:
    """The defaults are those for randomised physics. `choose_config` selects a preset."""

    # Splits
    min_holdout_samples: int = 1000  # from here on, one hold-out set is as good as cross-validation
    holdout_divisor: int = 7  # a seventh is held out,
    max_holdout_samples: int = 6000  # up to this many
    fold_count: int = 5
    max_draws_per_row: int = 10  # further augmented copies add nothing to a small database

    # Domain randomisation
    randomized_samples: tuple[int, int] = (12_000, 24_000)  # for each terrain; more do not improve real results
    max_repeats: int = 3  # of one row of a small database, each with new physics
    confuser_ratio: float = 0.2  # the spectra of each terrain with no parameters, over those of one that has some
    min_confuser_samples: int = 600
    edit_priority_fraction: float = 0.05  # of the rows drawn from a large database, kept for those edited most

    # Augmentation
    noise_scatter: float = 0.25  # standard deviation of the log of each pixel's noise, at physics = 1
    min_cos_incidence: float = 0.01  # bounds the amplification of noise by a grazing Sun
    max_trusted_roughness: float = 0.5  # above it the grains' angles are far from the stated ones, so they are ignored
    heavy_noise_fraction: float = 0.4  # of heavily augmented spectra, which get up to
    max_heavy_noise_factor: float = 12.0  # this factor on their noise
    heavy_physics_fraction: float = 0.3  # and of those that get further errors of absorption
    mixed_pixel_fraction: float = 0.55  # and of those that are partly another terrain,
    mixed_pixel_range: tuple[float, float] = (0.25, 0.6)  # over this fraction of their area

    # Adapting the augmentation of a look-up table to unlabelled spectra
    min_scene_spectra: int = 20  # fewer give no stable second moment
    max_scene_spectra: int = 300
    local_neighbour_count: int = 80  # enough for a stable local basis, and few enough for the table to be linear
    local_component_count: int = 7
    max_residual_ratio: float = 1.0  # over the default augmentation's; a worse scene must not be learnt as normal
    max_residual_outlier: float = 3.0  # times the scene's median
    residual_rank: int = 40
    residual_scale: float = 2.0  # the local fit absorbs about as much of the error as it leaves
    artefact_scale: float = 0.5  # of the ratio of residuals; the residuals themselves stand for the other half
    min_augmentation_scale: float = 0.1  # no instrument is perfectly calibrated

    # Principal components
    component_draws: int = 6000
    component_count: int = 24  # each component costs time in every pixel of every map
    multi_terrain_component_count: int = 32
    min_samples_per_component: int = 4
    min_transmittance: float = 0.5  # no atmospheric correction can be trusted below it, so those bands get no weight

    # The imputer
    imputer_draws: int = 4000
    imputation_draws: int = 500  # for the sensitivity of the estimates to missing bands
    sensitivity_axis_count: int = 3  # a ratio index has gradients in a plane; the third is for the cross-talk
    max_gradient_quantile: float = 0.95  # a few very dark spectra would dominate the mean square of the gradients

    # The single-index model
    slice_counts: tuple[int, ...] = (3, 5, 10, 20)
    tau_count: int = 12
    cutoff_count: int = 6
    tuning_draws: int = 3000
    link_draws: int = 16_000
    # The forward model's own spectra that join each randomised one. Without them an index gives up precision on every
    # spectrum for robustness to the rarest errors.
    nominal_ratio: float = 0.5
    max_refinement_steps: int = 25
    refinement_tolerance: float = 5e-4  # the relative decrease of the loss at which the refinement stops
    # The refinement sees noisy spectra, which regularise it already, so it takes only a part of the prior's penalty,
    refinement_prior_weight: float = 0.25
    prior_samples: int = 30  # and this many over the number of samples more
    # Real brightness varies with the lighting in ways that no simulation does. So an index uses it only where shape
    # alone leaves a loss this much larger: on nearly featureless powders, or for an areal fraction.
    min_brightness_gain: float = 1.13
    # Airborne dust resembles dust in the ice, so an index drifts with it, which would look like seasonal change. The
    # difference from a paired spectrum under more haze is therefore penalised (consistency regularisation).
    consistency_weight: float = 0.5
    haze_pair_draws: int = 4000
    median_iterations: int = 4  # errors are skewed, so g is moved from their mean to their median
    index_tail_fraction: float = 5e-4  # indices further out would only stretch the table of g
    min_denominator: float = 0.05  # of its typical value; the floor while refining
    safe_denominator: float = 0.25  # a smaller one amplifies noise, so a quadratic barrier penalises it
    barrier_weight: float = 200.0  # one denominator of zero then costs as much as a hundred typical errors
    initial_damping: float = 0.03  # undamped steps from the GRSIR direction overshoot

    # The cross-talk correction, and the emulator of the goodness of fit
    polynomial_draws: int = 6000
    max_polynomial_degree: int = 3  # a quadratic leaves a third more error
    max_monomials: int = 84  # a cubic of six parameters; each monomial costs time in every pixel
    min_samples_per_monomial: int = 10
    polynomial_ridge: float = 0.01  # in samples, toward no correction
    robust_iterations: int = 6
    # The weight of randomised spectra beside the forward model's own. They keep the polynomial from amplifying errors
    # of the physics; a larger weight would bring back the bias of their skewed distribution.
    randomized_weight: float = 0.15
    # Randomised physics that the spectrum reveals is rare in training, but a whole scene may share it. So above this
    # reduced chi-square, which good data seldom pass, errors are scaled by its square root (the Birge ratio).
    birge_threshold: float = 0.5
    fit_jitter: float = 0.03  # of the trained range
    max_poor_fit_rate: float | None = None  # of the augmented spectra; randomised ones are far broader than good data
    min_fit_brightness: float = 0.3  # of the mean; darker spectra get less weight in the emulator

    # The surface classifier
    classifier: NetworkConfig = NetworkConfig((24, 16), step_count=2000, learning_rate=2e-2, weight_decay=20)
    classifier_draws: tuple[int, int] = (4000, 16_000)  # the least and most of ordinary, and of heavy, spectra
    max_batch_values: int = 10_000_000  # bounds the memory that many bands take
    outlier_fraction: float = 0.6  # synthetic out-of-distribution spectra, for each ordinary one
    inflation_loss_weight: float = 0.5  # beside the cross-entropy
    # A scene with one artefact has it in every pixel, and not in the few that training drew. So the inflation that
    # the network learns is raised to this power.
    inflation_power: float = 1.5
    min_inflation: float = 1.0  # trained on simulations alone, the network may widen an interval but not narrow it
    false_rejection_rates: tuple[float, float] = (0.005, 0.02)  # as out of distribution, and as a mixed pixel
    min_logit_threshold: float = -2.0  # at most, a terrain must be seven times as likely as a reject class
    typical_misfit_quantile: float = 0.9
    max_misfit_quantile: float = 0.995
    outlier_threshold_factor: float = 1.5  # times the typical largest sketch, so that few clean pixels are imputed

    # The multi-index model. With randomised physics a larger one only learns the simulator: real maps grow patchy.
    link_network: NetworkConfig = NetworkConfig((48, 48), step_count=2000, learning_rate=1e-2, weight_decay=100)
    network_draws: int = 60_000  # for each terrain with parameters
    max_network_draws_per_row: int = 40
    network_nominal_ratio: float = 0.07  # a network recognises exact spectra, and more would cost it its robustness
    network_heavy_fraction: float = 0.2
    hidden_angle_fraction: float = 0.15  # the network must also work where an angle is unknown
    min_decay_samples: int = 16  # the decay for fewer samples would leave the network constant
    min_scale_quantile: float = 0.5  # a spectrum that looks exact may hide a wrong physics, so none is below typical
    network_consistency_weight: float = 1.5  # not divided by the error scale: poorly known parameters drift most
    huber_threshold: float = 0.3  # in error scales. Haze and frost skew the errors, so the loss aims at their median
    min_network_brightness: float = 0.05  # the shape of a darker spectrum is mostly noise
    max_network_error_ratio: float = 0.99  # "auto" takes the network only where it beats one index by this much
    selection_draws: int = 2000

    # Prediction intervals
    interval_draws: int = 8000
    tail_probability: float = 0.05  # on each side of a 90 % interval
    # A network can hide a wrong physics in a confident estimate, and a whole scene shares that physics.
    network_tail_probability: float = 0.025
    # Band depths measure the product of k and a size or an amount, so a common error of k, or another scattering law,
    # mimics a factor on the parameter and leaves no residual. This is the log of that factor: Hapke's and Shkuratov's
    # laws differ by about as much. With a recipe, the randomised physics holds such errors already.
    mimicking_error: float = 0.43
    max_systematic_margin: float = 0.1  # of the trained range, since such errors do not scale every parameter
    covered_band_error: float = 1.0  # the part of the per-band error that intervals cover
    min_multiplier: float = 0.05  # keeps the estimate strictly inside its interval

    # Scores
    held_out_draws: int = 6000  # stored for figures and for the posterior
    score_draws: int = 2000  # of those, the ones that are scored, by the model and by the nearest neighbours
    stored_spectrum_count: int = 300
    neighbour_count: int = 20
    contrast_pairs: int = 1000
    darkening_factor: float = 0.5  # I/F over reflectance factor at 60 degrees; less if the trained incidence is higher
    max_coverage_loss: float = 0.25  # from that darkening; a parameter that loses more depends on brightness


RANDOMIZED_PHYSICS = TrainingConfig()
# Half of each batch is then hazy pairs, which also keep the network smooth.
HAZE_PAIRS = replace(RANDOMIZED_PHYSICS, link_network=replace(RANDOMIZED_PHYSICS.link_network, step_count=3000))
# The physics is taken as known, so the network may learn it in detail, and only instrument errors are covered.
KNOWN_PHYSICS = replace(
    RANDOMIZED_PHYSICS,
    link_network=NetworkConfig((64, 64, 64), step_count=4000, learning_rate=1e-2, weight_decay=100),
    network_draws=120_000,
    network_heavy_fraction=0.0,
    min_scale_quantile=0.05,
    min_network_brightness=-float("inf"),
    network_tail_probability=0.05,
    covered_band_error=0.5,  # it is there to regularise the link, and would otherwise dominate the intervals
    birge_threshold=0.0,  # none
    max_poor_fit_rate=0.002,
    false_rejection_rates=(0.002, 0.005),
    inflation_power=1.0,
    min_inflation=0.75,
)


def choose_config(*, is_randomized: bool, has_haze_pairs: bool) -> TrainingConfig:
    """Return the preset for a kind of training set."""
    return HAZE_PAIRS if has_haze_pairs else RANDOMIZED_PHYSICS if is_randomized else KNOWN_PHYSICS
